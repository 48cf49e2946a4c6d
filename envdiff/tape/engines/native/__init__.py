"""The engine that turns a tape into machine code for this processor, through LLVM."""
