"""The limit of any model, estimated by running its own operations on many more channels."""
