"""The sampler and its stopping rule, over an injected clock and anything that can time a block."""
