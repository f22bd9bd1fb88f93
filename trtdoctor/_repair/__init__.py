"""`trtdoctor fix`."""
