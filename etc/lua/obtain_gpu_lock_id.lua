-- Takes NVIDIA boards from gpulock, with the calls of the old module of this name.
-- For Lua 5.1 to 5.4 and LuaJIT. It needs the `gpu_lock` command on the PATH.

local module = {}

local function gpu_lock(options)
  -- With exec, gpu_lock is our own child whichever shell runs it, and so locks for this process.
  local pipe = io.popen("exec gpu_lock " .. options)
  if not pipe then
    return ""
  end
  local line = pipe:read("*l")
  pipe:close()
  return line or ""
end

-- Locks a board until this process exits. Returns its index from 0, or -1 for the CPU.
function module.get_id()
  return tonumber(gpu_lock("--id")) or -1
end

-- The same, until it is released.
function module.get_hog_id()
  return tonumber(gpu_lock("--id-to-hog")) or -1
end

-- Releases a board, and says whether it did. Releasing the CPU does nothing.
function module.release_id(id)
  local index = assert(tonumber(id), "release_id needs the id of a board")
  return index >= 0 and gpu_lock(string.format("--free %d", index)) == "Lock freed"
end

_G.obtain_gpu_lock_id = module
return module
