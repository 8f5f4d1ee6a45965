"""A sweep of the public model libraries. Each architecture is built small, exported, and run at other sizes."""
