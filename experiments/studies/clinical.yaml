# What do the images add to the clinical variables, and the variables to the images?
# Name the variables on the command line: --data.clinical.columns '[age, sex]'
reference: images and variables
variants:
  images and variables: {data.clinical.use: both}
  images alone: {data.clinical.use: images}
  # A logistic regression, which is fitted before the first epoch.
  variables alone: {data.clinical.use: variables, trainer.max_epochs: 1}
