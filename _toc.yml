format: jb-book
root: book/index
parts:
  - caption: Start here
    chapters:
      - file: notebooks/00_build_it
      - file: book/playground
      - file: book/assignment
      - file: book/lectures
  - caption: The method
    numbered: 1
    chapters:
      - file: notebooks/01_concept_bottlenecks
      - file: notebooks/02_wrong_labels
      - file: notebooks/03_from_dpo_to_cpo
      - file: notebooks/04_gradients_under_noise
      - file: notebooks/05_cpo_as_inference
  - caption: The experiments
    numbered: 1
    chapters:
      - file: notebooks/06_models
      - file: notebooks/07_robustness
      - file: notebooks/08_interventions
      - file: notebooks/09_uncertainty
      - file: notebooks/10_streaming
  - caption: In practice
    numbered: 1
    chapters:
      - file: notebooks/11_full_runs
      - file: notebooks/12_controls
      - file: notebooks/13_your_own_data
      - file: notebooks/14_real_noise
      - file: notebooks/15_infer_the_labels
      - file: notebooks/16_where_it_looks
  - caption: The verdict
    chapters:
      - file: book/leaderboard
      - file: book/scorecard
      - file: notebooks/evidence
      - file: book/limits
  - caption: To look up
    chapters:
      - file: book/notation
      - file: book/paper_map
      - file: book/using
      - file: book/tables
      - file: book/audits
      - file: book/recipes
      - file: book/data
      - file: book/results
      - file: book/reference
      - file: book/contributing
      - file: CHANGELOG
      - file: book/bibliography
