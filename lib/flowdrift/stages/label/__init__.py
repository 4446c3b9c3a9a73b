"""`label`: name rules, label files, suggested rules and the queue."""
