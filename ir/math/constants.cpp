// Written by derive_constants.py, which says how. Do not edit.

#include "ir/math/constants.h"

namespace kiln::ir::math {

const Constants& constants_for(DType type) {
  static const Constants for_f32 = {
      .ln2 = {0x1.62e4p-1, 0x1.7f7d1cp-20},
      .two_thirds = {0x1.555556p-1, -0x1.555556p-26},
      .half_pi = {0x1.921fb6p+0, -0x1.777a5cp-25},
      .half_pi_steps = {0x1.92p+0, 0x1.fcp-12, -0x1.5777a6p-21, 0x1.84698ap-48},
      .small_angle_limit = 0x1p16,
      .two_over_pi = {0x0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041,
                      0xfe5163ab},
      .erf_limit = 4,
      // Relative error 2^-26.2, before rounding.
      .exp = {0x1.fffffep-2, 0x1.5554bp-3, 0x1.555674p-5, 0x1.12279cp-7, 0x1.6bebfep-10},
      // Relative error 2^-28.9, before rounding.
      .exp2 = {0x1.62e43p-1, 0x1.ebfbdcp-3, 0x1.c6aee8p-5, 0x1.3b2d4cp-7, 0x1.5f3e52p-10, 0x1.41fbbcp-13},
      // Relative error 2^-25.0, before rounding.
      .log = {-0x1.fffffap-2, 0x1.5556f4p-2, -0x1.000498p-2, 0x1.98d29ap-3, -0x1.535dbp-3, 0x1.31877ep-3,
              -0x1.250168p-3, 0x1.65afcap-4},
      // Relative error 2^-36.8, before rounding.
      .atanh = {0x1.999ap-2, 0x1.245296p-2, 0x1.df9d62p-3},
      // Relative error 2^-27.9, before rounding.
      .sin = {-0x1.555544p-3, 0x1.1106f8p-7, -0x1.992cccp-13},
      // Relative error 2^-33.8, before rounding.
      .cos = {-0x1.p-1, 0x1.55553cp-5, -0x1.6c078ap-10, 0x1.98fea6p-16},
      // Relative error 2^-27.9, before rounding.
      .erf = {0x1.06eba8p-3, 0x1.45f2fap-1, 0x1.a4fa5ep-4, -0x1.39cdc6p-6, -0x1.505f56p-13, 0x1.b5003cp-10,
              -0x1.4bc9d4p-11, 0x1.ed6c1cp-14, -0x1.369676p-17},
  };
  static const Constants for_f64 = {
      .ln2 = {0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45},
      .two_thirds = {0x1.5555555555555p-1, 0x1.5555555555555p-55},
      .half_pi = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54},
      .half_pi_steps = {0x1.921fb54p+0, 0x1.10b461p-30, 0x1.a62633145c06ep-58, 0x1.cd129024e088ap-115},
      .small_angle_limit = 0x1p26,
      .two_over_pi = {0x0,
                      0xa2f9836e4e441529,
                      0xfc2757d1f534ddc0,
                      0xdb6295993c439041,
                      0xfe5163abdebbc561,
                      0xb7246e3a424dd2e0,
                      0x6492eea09d1921c,
                      0xfe1deb1cb129a73e,
                      0xe88235f52ebb4484,
                      0xe99c7026b45f7e41,
                      0x3991d639835339f4,
                      0x9c845f8bbdf9283b,
                      0x1ff897ffde05980f,
                      0xef2f118b5a0a6d1f,
                      0x6d367ecf27cb09b7,
                      0x4f463f669e5fea2d,
                      0x7527bac7ebe5f17b,
                      0x3d0739f78a5292ea,
                      0x6bfb5fb11f8d5d08,
                      0x56033046fc7b6bab},
      .erf_limit = 6,
      // Relative error 2^-61.7, before rounding.
      .exp = {0x1.p-1, 0x1.5555555555559p-3, 0x1.555555555553fp-5, 0x1.111111110f6ccp-7,
              0x1.6c16c16c1f0b5p-10, 0x1.a01a01afda3c3p-13, 0x1.a01a017bbaf12p-16, 0x1.71ddf86cfb07ep-19,
              0x1.27e53635b1c44p-22, 0x1.af5e96bf299cap-26, 0x1.1ee8903992c61p-29},
      // Relative error 2^-58.0, before rounding.
      .exp2 = {0x1.62e42fefa39efp-1, 0x1.ebfbdff82c5a4p-3, 0x1.c6b08d7049fe8p-5, 0x1.3b2ab6fba011ap-7,
               0x1.5d87fe78cd6b8p-10, 0x1.4309130ed8c22p-13, 0x1.ffcbfba987644p-17, 0x1.62bfc79d697fep-20,
               0x1.b5267cd33c3ap-24, 0x1.e61b4f6421343p-28, 0x1.e79bc8fb710e6p-32},
      // Relative error 2^-56.8, before rounding.
      .log = {-0x1.0000000000003p-1, 0x1.555555555551ep-2, -0x1.fffffffffdcafp-3, 0x1.99999999a12a7p-3,
              -0x1.55555556f213cp-3, 0x1.249249227233cp-3, -0x1.fffffeeffb882p-4, 0x1.c71c71c234ab7p-4,
              -0x1.9999c9cd5ac3ep-4, 0x1.745d48239e831p-4, -0x1.55506836ba6e5p-4, 0x1.3b0a8c6155d57p-4,
              -0x1.24dca34cd62bdp-4, 0x1.11dadd6ca7b98p-4, -0x1.fb6ed8fa3d89fp-5, 0x1.cf96ee27afc83p-5,
              -0x1.d134f9df64b1p-5,  0x1.0b75346879c6fp-4, -0x1.ebe159e8976afp-5, 0x1.ac8f722824913p-6},
      // Relative error 2^-66.3, before rounding.
      .atanh = {0x1.9999999999b3p-2, 0x1.2492492457d2dp-2, 0x1.c71c722d6a867p-3, 0x1.745ce9e1e6bep-3,
                0x1.3b1eec50ef2f8p-3, 0x1.0f7fe2ef041c3p-3, 0x1.0e42ed4970444p-3},
      // Relative error 2^-57.8, before rounding.
      .sin = {-0x1.5555555555547p-3, 0x1.111111110f618p-7, -0x1.a01a019bc50c4p-13, 0x1.71de35350deb6p-19,
              -0x1.ae5e31ca3f1aep-26, 0x1.5d83b96232ae2p-33},
      // Relative error 2^-64.3, before rounding.
      .cos = {-0x1.p-1, 0x1.5555555555537p-5, -0x1.6c16c16c1385p-10, 0x1.a01a019ae8aaap-16,
              -0x1.27e4f6fec20cp-22, 0x1.1ee9505b4b4fbp-29, -0x1.8f673017a5fdp-37},
      // Relative error 2^-55.4, before rounding.
      .erf = {0x1.06eba8214db68p-3,   0x1.45f306dc9c8d9p-1,   0x1.a4f4e2a1a9b29p-4,   -0x1.396685908c9d1p-6,
              -0x1.b6b6a1ce1bddp-13,  0x1.bca691e2bf99bp-10,  -0x1.35663bfa40a5bp-11, 0x1.b29b02060d8ddp-16,
              0x1.0e32f07c7c5b4p-14,  -0x1.f0326be9f6517p-16, 0x1.a96c08845e3b5p-19,  0x1.a480d7515f04bp-19,
              -0x1.116e260f6e041p-19, 0x1.325d769cefd1bp-21,  -0x1.92990a90b4869p-27, -0x1.1a4eb58f649d7p-24,
              0x1.29123418922ap-25,   -0x1.72289f32505f6p-27, 0x1.446b0319fd822p-29,  -0x1.9d7bea1b2f2fbp-32,
              0x1.7a612eebfb84ep-35,  -0x1.d97a76fdcb7dfp-39, 0x1.6ba0a87d27acbp-43,  -0x1.02d6a469e8ef9p-48},
  };
  return type == f32 ? for_f32 : for_f64;
}

}  // namespace kiln::ir::math
