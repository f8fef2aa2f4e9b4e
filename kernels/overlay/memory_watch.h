#pragma once

namespace tmac {

// Warns once if the program is being swapped out, which a phone does in silence. It looks at most once a second.
void watch_memory();

}  // namespace tmac
