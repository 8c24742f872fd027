"""The algorithms of Tian, Gu and Feng, and their baselines."""
