"""`trtdoctor scaffold`."""
