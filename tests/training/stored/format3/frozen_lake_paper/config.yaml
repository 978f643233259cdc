# To vary this run, edit a copy of this file and pass it as config=. Edited values become overrides.
format_version: 3
env: FrozenLake-v1
env_kwargs: {}
env_wrappers: []
action_repeat: 1
num_envs: 1
collectors: 0
collector_backend: process
recipe: discrete
method: paper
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
reward_floor: 0.0
reward_ceiling: 0.0
clip_rewards: false
terminal_on_life_loss: false
share_encoder: true
augment:
  intensity: 0.0
  shift: 0
learner: dqn
uncertainty: value
gate: learned
cost: fixed
beta: 3.0e-05
patience: 12000
target_rate: 0.2
switch_schedule:
- - 0
  - 1.0
- - 20000
  - 0.05
bonus: 0.0
min_burst: 1
repeat_actions: false
calibrate: false
rewards: stored
exploiter:
  hidden:
  - 4
  lr: 0.001
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 4
  update_interval: 2.0
  members: 3
  mask_probability: 0.2
  prior_scale: 0.0
  gamma: 0.99
  n_steps: 1
  tau: 0.05
  network: null
  encoder: null
  double: true
  dueling: true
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
  gamma: 0.8
  n_steps: 1
  tau: 1.0
  network: null
  encoder: null
  double: true
  dueling: true
  epsilon: 0.01
switcher:
  hidden:
  - 4
  lr: 0.001
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 4
  update_interval: 2.0
  members: 3
  mask_probability: 0.2
  prior_scale: 0.0
  gamma: 0.99
  n_steps: 1
  tau: 0.05
  network: null
  encoder: null
  double: true
  dueling: true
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
  method: paper
  explorer:
    hidden:
    - 4
    batch_size: 4
  switcher:
    hidden:
    - 4
    batch_size: 4
  env: FrozenLake-v1
overrides_at_default:
- precision
- eval.final_frames
- method
- env
preprocessing_version: 2
checksums: 9d8945b1 ec2e25a6 c5f8cfff 17e0d656 ceed692d a613abb7 a09f839b 48e9bdaa ed83322c 94f65139 915e2e6f 1975c251 39897016
  65c96bc7 2272f613 10d4a56a 8de98895 77c9e18e 2b5b08b5 f84f9dd8 c257a097 9a1236b7 a4248708 f48b2ae4 a87b8199 eb3d17b3 9a6dfa66
  7148d117 c8ddaf3d 11a21a04 693f9f15 bf942769 c47fc332 7ff3a537 4f85ef4d 9915f787 7be2567b c9ba177e 7c4ec3e6 082fa2e6 6e435b2a
  a3c18592 a6b72f60 5200b4a3 4b36eeea cb53014b 7a6b0536 3e1768d7 999607f3 69f76cee 398ae411 1d35a106 c94c2701 a3474734 9008ad6b
  8e188d5d bcde7957 d0d6798d 6e479508 a5433221 f92b134a 4db75c26 75435cc1 47ce705c 7fb43839 eaede098 1810afa4 9a53c0f8 70d7a7da
  d30df660 3d3641c0 2fb8aa1c 9eedf587 d11bc86b 1db7cd6b df3ee103 7e8cd876 1d62928a 4d928967 1fdf9e57 ab43d13b e292408e a13afd41
  2df17d15 365d0067 d01af192 82669670 1001c1e8 42055277 2e08f53a 511475c2 9b000d7c 0533e42b dde21963 af5b4da1 1caeaf5d 7262663c
  c6fe2950 828ec09b cc87052a 9d147da8 32b54d02 5da87dec ad825ef5 d7e16729 c39cdd47 ccea3ccf bd8badff 1ea60e0f 2e470a7e 24727b04
  cb02d088 0e56f4ec c3dd2b08 0cdc29df 6fd3eb97 6161d1b4 c407ae41
