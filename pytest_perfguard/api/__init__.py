"""Run a case, bundle it if it fails, and raise. The plugin takes this path too."""
