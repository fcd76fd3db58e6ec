"""What runs and studies store: the names of their files, and the functions that read them."""
