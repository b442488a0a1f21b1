package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// These make disks that a test can fill, freeze and break. Call them only inside [InNamespace].

// Mount mounts a file system on a new directory, and returns that.
func Mount(t *testing.T, source, kind, options string) string {
	t.Helper()
	dir := t.TempDir()
	if err := unix.Mount(source, dir, kind, 0, options); err != nil {
		t.Fatalf("mount %s: %v", source, err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }) // the namespace's end does it too
	return dir
}

// LoopDevice returns the path of a block device of a size, which can store only room bytes.
func LoopDevice(t *testing.T, size, room int64) string {
	t.Helper()
	return LoopDeviceIn(t, Mount(t, "tmpfs", "tmpfs", fmt.Sprint("size=", room)), size)
}

// LoopDeviceIn is LoopDevice for one that is stored in a directory.
func LoopDeviceIn(t *testing.T, dir string, size int64) string {
	t.Helper()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		t.Skipf("needs loop devices: %v", err)
	}
	defer control.Close()
	backing, err := os.Create(filepath.Join(dir, "disk"))
	if err != nil {
		t.Fatal(err)
	}
	defer backing.Close()
	if err := backing.Truncate(size); err != nil {
		t.Fatal(err)
	}
	for {
		device, err := attachLoop(control, backing)
		if err == nil {
			t.Cleanup(func() { _ = device.Close() })
			return device.Name()
		}
		if !errors.Is(err, unix.EBUSY) { // or else another process has taken the free one
			t.Fatalf("attach a loop device: %v", err)
		}
	}
}

// attachLoop returns a device that detaches itself once nobody has it open.
func attachLoop(control, backing *os.File) (*os.File, error) {
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}

// Ext4 returns the directory of a new file system, whose sectors have 512 bytes.
func Ext4(t *testing.T, size int64) string {
	t.Helper()
	return Ext4On(t, LoopDevice(t, size, size))
}

// Ext4On is Ext4 on a device.
func Ext4On(t *testing.T, device string) string {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), Tool(t, "mkfs.ext4"), "-q", "-b", "4096", device).CombinedOutput(); err != nil {
		t.Fatalf("mkfs.ext4: %v: %s", err, output)
	}
	return Mount(t, device, "ext4", "")
}
