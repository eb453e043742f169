"""The operations that layer rules are written in, each with a tuned CPU and a plain torch form."""
