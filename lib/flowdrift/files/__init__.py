"""Files that people bring or take away: flow exports, label and rule sheets, CSV results."""
