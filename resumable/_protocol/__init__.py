"""Every contract decision, written once, with no I/O, clock or threads."""
