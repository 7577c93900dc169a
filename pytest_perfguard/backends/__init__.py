"""All that is specific to a library. Importing this package imports none of them."""
