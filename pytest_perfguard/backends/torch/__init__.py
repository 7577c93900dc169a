"""torch: its tensors, modules, compiler and exporter."""
