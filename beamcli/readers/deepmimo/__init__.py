"""DeepMIMO's ray-traced scenarios, in every format."""
