# To vary this run, edit a copy of this file and pass it as config=. Edited values become overrides.
format_version: 3
env: CartPole-v1
env_kwargs: {}
env_wrappers: []
action_repeat: 1
num_envs: 4
collectors: 0
collector_backend: process
recipe: discrete
method: seren
seed: 0
frames: 60
progress: false
logger: null
checkpoint_seconds: null
eval:
  interval: 30
  episodes: 1
  max_steps: 12
  epsilon: 0.0
  final_frames: 0
  stop_at: null
device: cpu
threads: 1
precision: float32
update_mode: traced
warmup_frames: 20
round_frames: 20
buffer_size: 50
normalize_observations: true
normalize_rewards: false
reward_floor: 0.1
reward_ceiling: 100.0
clip_rewards: false
terminal_on_life_loss: false
share_encoder: true
augment:
  intensity: 0.0
  shift: 0
learner: dqn
uncertainty: value
gate: value_gap
cost: relative
beta: 0.3
patience: 12000
target_rate: 0.2
switch_schedule:
- - 0
  - 1.0
- - 20000
  - 0.05
bonus: 0.0
min_burst: 1
repeat_actions: true
calibrate: true
rewards: auto
exploiter:
  hidden:
  - 4
  lr: 0.001
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 4
  update_interval: 2.0
  members: 5
  mask_probability: 0.0
  prior_scale: 3.0
  gamma: 0.99
  n_steps: 1
  tau: 0.05
  network: null
  encoder: null
  double: true
  dueling: false
  epsilon: 0.0
  epsilon_frames: 0
  gap_gain: 0.0
explorer:
  hidden:
  - 4
  lr: 0.003
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 4
  update_interval: 2.0
  members: 1
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.95
  n_steps: 1
  tau: 1.0
  network: null
  encoder: null
  double: false
  dueling: false
  epsilon: 0.01
overrides:
  frames: 60
  warmup_frames: 20
  buffer_size: 50
  progress: false
  precision: float32
  eval:
    interval: 30
    episodes: 1
    max_steps: 12
    final_frames: 0
  exploiter:
    hidden:
    - 4
    batch_size: 4
  num_envs: 4
  repeat_actions: true
  explorer:
    hidden:
    - 4
    batch_size: 4
  env: CartPole-v1
overrides_at_default:
- precision
- eval.final_frames
- env
preprocessing_version: 2
checksums: 0ff622f4 ec2e25a6 c5f8cfff 6a972213 ceed692d a613abb7 a09f839b 8d6cec55 ed83322c 94f65139 915e2e6f 1975c251 39897016
  65c96bc7 2272f613 10d4a56a 8de98895 77c9e18e 2b5b08b5 f84f9dd8 c257a097 9a1236b7 a4248708 f48b2ae4 a87b8199 eb3d17b3 9a6dfa66
  7148d117 002c6264 eaf81b8f 693f9f15 bf942769 c47fc332 7ff3a537 4f85ef4d 9915f787 7be2567b 6c3d9f1e f5770e49 a4af4c43 6e435b2a
  a3c18592 a6b72f60 5200b4a3 4b36eeea 42391eee 71d447d5 db85b353 999607f3 69f76cee 398ae411 1d35a106 c94c2701 a3474734 c6520aed
  4fe285ef 97f32a94 d0d6798d 6e479508 a5433221 f92b134a 4db75c26 75435cc1 ee392485 7fb43839 eaede098 1810afa4 9a53c0f8 70d7a7da
  d30df660 3d3641c0 2fb8aa1c 9eedf587 d11bc86b 1db7cd6b df3ee103 3525744a 1d62928a 4d928967 1fdf9e57 ab43d13b 8641cb4d 8dd9bcd1
  2df17d15 32b54d02 5da87dec ad825ef5 d7e16729 c39cdd47 ccea3ccf bd8badff 1ea60e0f 2e470a7e 24727b04 cb02d088 db3a882b 1bb7f51e
  c3dd2b08 0cdc29df 01848991
