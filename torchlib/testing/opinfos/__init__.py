"""OpInfos for ops and overloads that `op_db` does not reach. Each module here lists them in `OPINFOS`."""
