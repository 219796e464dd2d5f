#include "plan/target.h"

#include "cuda/gpu_test.h"
#include "steps/tiles.h"

namespace fusee::detail::cuda {
namespace {

using testing::FieldsAre;

TEST(CudaTarget, IsACardOfTheArchitectureThatIsNamed) {
  EXPECT_THAT(typical_target(80), FieldsAre(80, 108, 163 * 1024));
  EXPECT_THAT(typical_target(89), FieldsAre(89, 58, 99 * 1024));
  EXPECT_THAT(typical_target(90), FieldsAre(90, 132, 227 * 1024));
  EXPECT_THAT(typical_target(103), FieldsAre(103, 148, 227 * 1024));
}

TEST(CudaTarget, RefusesAnArchitectureThatCouldNotRunTheKernels) {
  EXPECT_THAT([] { typical_target(75); }, throws<UnsupportedError>("7.5, and Fusee needs 8.0"));
}

TEST(CudaTarget, HasRoomForEveryTileThatIsChosen) {
  for (const int architecture : {80, 86, 87, 89, 90, 100, 120}) {
    const Target target = typical_target(architecture);
    for (int64_t rows = 1; rows < 100000; rows *= 3) {
      for (int64_t columns = 8; columns < 40000; columns *= 2) {
        for (const int64_t depth : {16, 200, 768, 8192}) {
          const ProductSize size{rows, columns, depth};
          ASSERT_LE(choose_tile(target, size).shared_bytes(size), target.shared_bytes);
        }
      }
    }
  }
}

}  // namespace
}  // namespace fusee::detail::cuda
