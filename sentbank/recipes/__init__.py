"""The whole job from one file: reading it, running it, and sending it to a cluster."""
