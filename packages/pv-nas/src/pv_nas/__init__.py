"""Architecture search: strategies over any discrete space, and the networks of pv3d to try them on."""
