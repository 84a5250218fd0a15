"""The ground floor: errors, text files, secrets, the audio format and the clock."""
