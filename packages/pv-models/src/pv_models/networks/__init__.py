"""The families of networks, a file each. `create_model` builds them by name."""
