"""What there is to say about each kind of fitted model."""
