"""What `compile` takes, each as a function to run and an example to run it on."""
