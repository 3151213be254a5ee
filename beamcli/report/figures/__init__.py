"""What figures show. Each kind turns runs into the numbers that `drawing` draws."""
