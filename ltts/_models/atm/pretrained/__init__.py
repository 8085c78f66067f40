"""A pretrained Chronos-2 model as one more component. It is never trained, and never stored."""
