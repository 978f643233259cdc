# SEREN with a gate that switches at random, at the rate in switch_schedule.
all: {gate: random, repeat_actions: false}
