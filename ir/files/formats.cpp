#include "ir/files/formats.h"

namespace kiln::ir {

void reject_known_format(const InputFile& file) {
  const std::string start = file.text(0, 256);
  constexpr const char* from_pytorch =
      "in Python, `torch.load` it, and save its tensors with `safetensors.torch.save_file`.";
  if (start.starts_with("version https://git-lfs")) {
    file.reject("this is a Git LFS pointer, which only names the real file",
                "run `git lfs install` and `git lfs pull` in its repository, or download the file itself.");
  }
  if (start.starts_with("GGUF")) {
    file.reject("this is a GGUF file",
                "give it a name that ends in `.gguf`, or in C++ open it as a `GgufFile`.");
  }
  if (start.starts_with("\x93NUMPY")) {
    file.reject("this is a .npy file", "read it as a single tensor, under a name that ends in `.npy`.");
  }
  const bool is_zip = start.starts_with("PK");
  if ((is_zip && start.find("data.pkl") != std::string::npos) ||
      (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5))
    file.reject("this is a PyTorch checkpoint or another pickle, which only Python can read", from_pytorch);
  if (is_zip) {
    file.reject("this is an .npz archive, or another zip file",
                "give the tools one of its arrays as FILE.npz:KEY, or save them in a safetensors file.");
  }
  if (start.find("\"weight_map\"") != std::string::npos && !file.path().ends_with(".json")) {
    file.reject("this is the index of a sharded checkpoint",
                "give it a name that ends in `.json`, and read it as a safetensors file.");
  }
}

}  // namespace kiln::ir
