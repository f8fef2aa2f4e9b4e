"""What any part of tmac may use: errors, files, the cache, locks and progress."""
