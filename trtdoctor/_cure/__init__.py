"""`trtdoctor fix` and `trtdoctor scaffold`."""
