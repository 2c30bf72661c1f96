"""What `calibrate` and `compress` share: linear layers, schemes, batches and ranks."""
