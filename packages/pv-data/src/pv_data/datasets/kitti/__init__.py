"""KITTI's 3D object benchmark: its files, the frustums of 2D boxes, and average precision."""
