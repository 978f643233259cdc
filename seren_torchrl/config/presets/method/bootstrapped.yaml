# Bootstrapped DQN with randomized priors (Osband et al., 2018): one member acts for a whole episode.
all:
  gate: none
  repeat_actions: false
  learner: bootstrapped
  exploiter: {members: 20, prior_scale: 3.0}
