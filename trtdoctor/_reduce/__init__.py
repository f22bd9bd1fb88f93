"""`trtdoctor reduce`: the smallest model that still shows a fault, and a script that shows it."""
