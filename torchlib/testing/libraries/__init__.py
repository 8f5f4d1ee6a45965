"""A sweep of the public model libraries. Each architecture is built small, and run at other sizes."""
