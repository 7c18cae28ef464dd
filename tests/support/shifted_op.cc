// A custom op for the tests: y[i] = x[i] + offsets[i % len(offsets)]. TensorFlow's C API compiles in a moment.

#include <cstdint>
#include <vector>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

namespace {

using Offsets = std::vector<float>;

void* Create(TF_OpKernelConstruction* context) {
  TF_Status* status = TF_NewStatus();
  int32_t count, unused;
  TF_OpKernelConstruction_GetAttrSize(context, "offsets", &count, &unused, status);
  auto* offsets = new Offsets(count);
  TF_OpKernelConstruction_GetAttrFloatList(context, "offsets", offsets->data(), count, status);
  TF_DeleteStatus(status);
  return offsets;
}

void Compute(void* kernel, TF_OpKernelContext* context) {
  const Offsets& offsets = *static_cast<Offsets*>(kernel);
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  std::vector<int64_t> shape;
  for (int axis = 0; axis < TF_NumDims(x); ++axis) shape.push_back(TF_Dim(x, axis));
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, shape.data(), shape.size(), TF_TensorByteSize(x), status);
  for (int64_t i = 0; i < TF_TensorElementCount(x); ++i) {
    static_cast<float*>(TF_TensorData(y))[i] = static_cast<float*>(TF_TensorData(x))[i] + offsets[i % offsets.size()];
  }
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

void Delete(void* kernel) { delete static_cast<Offsets*>(kernel); }

bool Register() {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Shifted");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "offsets: list(float) >= 1");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("Shifted", TF_NewKernelBuilder("Shifted", "CPU", Create, Compute, Delete), status);
  TF_DeleteStatus(status);
  return true;
}

const bool registered = Register();

}  // namespace
