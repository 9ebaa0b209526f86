"""Every module here is imported, and registers its commands with `@command()`."""
