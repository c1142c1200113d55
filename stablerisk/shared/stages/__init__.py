"""What each stage is asked and what it answers. Commands and engines share nothing else but tables."""
