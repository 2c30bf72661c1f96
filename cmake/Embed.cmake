# A script: writes OUTPUT, which defines StaticFiles() as the list FILES.

set(entries "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(SIZE ${path} size)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  string(APPEND entries "      {\"${name}\", {\"${escaped}\", ${size}}},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"server/http/static_files.h\"

std::span<const calibrant::StaticFile> calibrant::StaticFiles() {
  static constexpr StaticFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
