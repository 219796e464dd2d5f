/* Runs a saved model with one float32 input and output on ones, taking 2 for each size that
 * varies, and prints the output. */
#include <fusee/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void stop(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(fusee_status status) {
  if (status != FUSEE_OK) stop(fusee_error_message());
}

static size_t count_elements(const fusee_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

static void allocate(fusee_tensor* tensor) {
  check(fusee_bytes_needed(tensor, &tensor->bytes));
  tensor->data = malloc(tensor->bytes + 1);
  if (tensor->data == NULL) stop("Out of memory.");
}

int main(int argc, char** argv) {
  if (argc != 2) stop("Usage: run_file MODEL.fusee");
  fusee_model* model;
  check(fusee_load(argv[1], "cpu", 0, &model));

  fusee_tensor input;
  fusee_tensor output;
  const char* name;
  check(fusee_describe_input(model, 0, NULL, &input));
  check(fusee_describe_output(model, 0, &name, &output));
  if (input.dtype != FUSEE_FLOAT32 || output.dtype != FUSEE_FLOAT32) stop("Expected float32.");

  for (int axis = 0; axis < input.rank; ++axis) {
    if (input.shape[axis] == -1) input.shape[axis] = 2;
  }
  allocate(&input);
  for (size_t i = 0; i < count_elements(&input); ++i) ((float*)input.data)[i] = 1;

  /* Where the output's size varies, a call with no buffer gives its shape. */
  if (output.bytes > 0) allocate(&output);
  fusee_status status = fusee_run(model, &input, 1, &output, 1);
  if (status == FUSEE_BUFFER_TOO_SMALL) {
    allocate(&output);
    status = fusee_run(model, &input, 1, &output, 1);
  }
  check(status);

  printf("%s:", name);
  for (size_t i = 0; i < count_elements(&output); ++i) printf(" %g", ((float*)output.data)[i]);
  printf("\n");

  free(input.data);
  free(output.data);
  fusee_free(model);
  return 0;
}
