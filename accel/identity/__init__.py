"""What makes two things the same: canonical values, and digests of files, code and jobs."""
