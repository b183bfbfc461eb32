/* What Python never asks of the C ABI. Run by test_c_abi.py. */
#include <pyops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures = 0;

static void expect(int holds, int line) {
  if (!holds) fprintf(stderr, "line %d; last error: %s\n", line, pyops_last_error());
  failures += !holds;
}

#define EXPECT(condition) expect(condition, __LINE__)
#define EXPECT_ERROR(call, status, words) \
  EXPECT((call) == (status) && strstr(pyops_last_error(), words) != NULL)

int main(void) {
  const int64_t four[] = {4};
  const int64_t two = 2;
  pyops_attribute attributes[] = {
      {.name = "kernel_size", .kind = PYOPS_ATTRIBUTE_INTS, .count = 1, .ints = four},
      {.name = "stride", .kind = PYOPS_ATTRIBUTE_INT, .ints = &two},
      {.name = "padding", .kind = PYOPS_ATTRIBUTE_TEXT, .text = "same_lower"}};
  pyops_operator* op = NULL;
  EXPECT(pyops_abi_version() == PYOPS_ABI_VERSION);
  EXPECT_ERROR(pyops_operator_create(NULL, attributes, 3, &op), PYOPS_ERROR_VALUE, "name");
  EXPECT_ERROR(pyops_operator_create("max_pool", NULL, 3, &op), PYOPS_ERROR_VALUE, "attributes");
  EXPECT(pyops_operator_create("max_pool_with_argmax", attributes, 3, &op) == PYOPS_OK);

  /* Every other element of a row, so the plan needs a workspace. */
  pyops_tensor x = {.dtype = PYOPS_INT16, .rank = 1, .shape = {5}, .strides = {4}};
  static pyops_inference inference;
  EXPECT(pyops_infer(op, &x, 1, &inference) == PYOPS_OK);
  EXPECT(inference.output_count == 2 && inference.outputs[1].dtype == PYOPS_INT64);
  EXPECT(inference.outputs[0].shape[0] == 3 && inference.spatial_axes == 1);
  EXPECT(inference.padding[0][0] == 2 && inference.padding[0][1] == 1);

  pyops_request request = {.inputs = &x, .input_count = 1, .device = PYOPS_CPU};
  pyops_plan* plan = NULL;
  pyops_plan_info info;
  EXPECT(pyops_plan_create(op, &request, &plan) == PYOPS_OK);
  EXPECT(pyops_plan_describe(plan, &info) == PYOPS_OK && info.workspace_bytes > 0);
  x.dtype = 99;
  EXPECT_ERROR(pyops_infer(op, &x, 1, &inference), PYOPS_ERROR_TYPE, "99");
  pyops_operator_destroy(op);

  int16_t row[10] = {3, 99, 1, 99, 4, 99, 1, 99, 5, 99};
  int16_t y[3];
  int64_t index[3];
  char* workspace = malloc((size_t)info.workspace_bytes + 1);
  void* data[] = {row, y, index};
  pyops_context context = {.workspace = workspace + 1, .workspace_bytes = 1, .threads = 1};
  EXPECT_ERROR(pyops_run(plan, data, &context), PYOPS_ERROR_VALUE, "workspace");
  context.workspace_bytes = info.workspace_bytes;
  EXPECT_ERROR(pyops_run(plan, data, &context), PYOPS_ERROR_VALUE, "multiple of 16");
  context.workspace = workspace;
  EXPECT(pyops_run(plan, data, &context) == PYOPS_OK);
  EXPECT(y[0] == 3 && y[1] == 4 && y[2] == 5 && index[0] == 0 && index[1] == 2 && index[2] == 4);

  data[0] = (char*)row + 1;
  EXPECT_ERROR(pyops_run(plan, data, &context), PYOPS_ERROR_VALUE, "unaligned");
  data[0] = NULL;
  EXPECT_ERROR(pyops_run(plan, data, &context), PYOPS_ERROR_VALUE, "null");
  EXPECT_ERROR(pyops_run(NULL, data, &context), PYOPS_ERROR_VALUE, "plan");
  pyops_plan_destroy(plan);
  free(workspace);
  return failures;
}
