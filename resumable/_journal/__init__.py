"""Where records are kept, and the drivers that run the protocol against them."""
