"""The bottom layer: losses, scales, blocks of data and compiling."""
