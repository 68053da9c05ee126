"""The Unitree G1, over DDS."""
