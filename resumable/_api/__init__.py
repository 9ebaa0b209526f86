"""The public functions and decorators: thin shells around the protocol."""
