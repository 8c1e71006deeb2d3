"""What every computation runs on: the precision boundary, chunking, devices and checks."""
