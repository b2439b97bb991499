"""Named recipes, installed as `fl_peft.conf`."""
